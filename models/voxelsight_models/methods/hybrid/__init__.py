"""The hybrid: HS-GAN's answer, refined toward what the encoding model lets us expect of it."""
