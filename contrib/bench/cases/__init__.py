"""One module for each subject. It defines `measure(bench: Bench) -> None`, and may list in
`IMAGES` the names of the cached images it uses, which are built before the network goes away."""
