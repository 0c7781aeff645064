"""From a request to the steps that answer it: the catalogue, presets, experiments and studies."""
