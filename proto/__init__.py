"""The wire: the `.proto` file, its generated stubs, and arrays as bytes."""
