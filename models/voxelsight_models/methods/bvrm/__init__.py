"""GAN-BVRM (Qiao et al. 2020)."""
