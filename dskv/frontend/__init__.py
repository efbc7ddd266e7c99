"""Audio to features to i-vectors, and the GMM-UBM system."""
