"""This package has the TLS, SCRAM and addresses that both the gateway and the scan endpoint need."""
