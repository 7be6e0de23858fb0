"""What the conformance runs and the benchmark share."""
