"""The simulated subject, and the stimuli that we draw for it."""
