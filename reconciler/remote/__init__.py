"""What the clients of catalogs and storage share: timeouts, retries and AWS credentials."""
