"""Row expiry: deletes the rows that are older than `retention.rows` allows."""
