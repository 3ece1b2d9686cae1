"""Each depot's charging plan, made from stays or from requests, and its OCPP profiles."""
