"""The parameter server: tables, optimizers, the shard, and its gRPC server and client."""
