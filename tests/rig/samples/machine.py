"""The files in which Linux describes a machine's processors."""


def write_topology(system, nodes):
    """`nodes` lists, for each node, its socket, its GiB and its cores, each a tuple of CPUs."""
    for number, (socket, gib, cores) in enumerate(nodes):
        folder = system / f"node/node{number}"
        folder.mkdir(parents=True)
        sizes = dict.fromkeys(("MemTotal", "MemFree"), gib << 20)
        sizes |= dict.fromkeys(("Active(file)", "Inactive(file)", "SReclaimable"), 0)
        lines = (f"Node {number} {name}:   {size} kB\n" for name, size in sizes.items())
        (folder / "meminfo").write_text("".join(lines))
        (folder / "cpulist").touch()
        for cpus in cores:
            for cpu in cpus:
                (folder / f"cpu{cpu}").mkdir()
                topology = system / f"cpu/cpu{cpu}/topology"
                topology.mkdir(parents=True)
                (topology / "physical_package_id").write_text(f"{socket}\n")
                # Each socket numbers its cores from zero.
                (topology / "core_id").write_text(f"{cpus[0] % 96}\n")


def cpu_flags(instance_type):
    if instance_type[2] == "g":
        return "fp asimd asimddp sve sve2 svei8mm i8mm bf16"
    return "avx2 avx512f avx512bw avx512vl avx512_bf16 avx512vbmi avx512_vnni"
