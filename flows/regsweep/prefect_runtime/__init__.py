"""How regsweep imports Prefect, which server its flows use, and the private server."""
