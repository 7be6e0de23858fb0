from conformance.support.sandbox import remove_cgroup  # noqa: F401
