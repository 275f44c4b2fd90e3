table: db.dropped
drop: with_data
