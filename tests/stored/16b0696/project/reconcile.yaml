environments:
  test:
    catalog:
      name: test
      type: sql
      uri: sqlite:////lake/catalog.db
      warehouse: file:///lake/warehouse
