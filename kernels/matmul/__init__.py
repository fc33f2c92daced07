"""Matrix products. Convolutions use them too, as implicit GEMMs."""
