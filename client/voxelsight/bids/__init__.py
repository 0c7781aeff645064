"""Which files of a BIDS folder belong to a subject's runs. Client and workers both ask."""
