"""The training loop, the optimiser step, and the devices that they run on."""
