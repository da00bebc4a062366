"""Network addresses and protocols, which inputs and outputs share."""
