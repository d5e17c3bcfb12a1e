"""What the HTTP and gRPC adapters share."""
