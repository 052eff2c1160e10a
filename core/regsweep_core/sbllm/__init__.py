"""The regularized sensitivity-based linear learning method (Guijarro-Berdiñas et al., 2008)."""
