"""Read a user's table: bytes (sources), cells (delimited, workbook), named columns (header), types, roles."""
