"""What `voxelsight doctor --thorough` tries on this machine's device."""
