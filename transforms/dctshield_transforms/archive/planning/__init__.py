"""Finding out which photos need work, from listings and the ledger alone."""
