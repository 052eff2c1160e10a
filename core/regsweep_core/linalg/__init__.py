"""Matrix products, vector operations and Cholesky solvers, callable from kernels."""
