"""The science: networks, training, priors and evaluation."""
