"""HS-GAN (Meng and Yang 2024)."""
