"""Error counts to EER, DCF and Cllr."""
