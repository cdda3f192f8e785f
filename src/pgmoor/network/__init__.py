"""TLS, SCRAM and addresses, as the gateway and the scan endpoint both need them."""
