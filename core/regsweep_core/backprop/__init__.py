"""Back-propagation with a weight decay of either sign (Hamamoto et al., 1997)."""
