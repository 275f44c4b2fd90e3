"""Clients for the REST, SQL, Glue and Hive Metastore catalogs. `catalog.Catalog` gives them one behaviour."""
