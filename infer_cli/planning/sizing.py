"""Disk, boot time and price, from the size of the weights. All are estimates."""

import math

from infer_cli.catalog import hosts
from infer_cli.catalog.prices import HOURS_A_MONTH, IPV4_USD_PER_HOUR, Prices
from infer_cli.config.options import Options
from infer_cli.engines import Engine
from infer_cli.planning.plan import Disk

BALANCER_USD_PER_HOUR = 0.0225 + 0.008 + 6 * IPV4_USD_PER_HOUR
"""With one capacity unit, and an address in each of six zones."""
INSIDE_BALANCER_USD_PER_HOUR = 0.0225 + 0.006
"""A network load balancer with one capacity unit."""
SECRET_USD_PER_MONTH, DASHBOARD_USD_PER_MONTH = 0.40, 3.0
_SYSTEM_GIB = 20  # the image, the compiler and the build tree
_GPU_SYSTEM_GIB = 150  # the driver's image takes 75
_CONTAINER_GIB = 15
_FASTEST_MIBPS = 1000  # more than a download from the hub is likely to use
_DOWNLOAD_BYTES_PER_SECOND = 200e6
_BUILD_CORE_MINUTES = 14


def containers(engine: Engine, webui: bool) -> int:
    return bool(engine.image) + webui


def disk_for(weight_bytes: int, instance: hosts.InstanceType, containers: int) -> Disk:
    """Size a disk that is fast enough to write or read the weights in a minute."""
    if instance.gpus:  # the weights and the images go on local NVMe
        return Disk(size_gib=_GPU_SYSTEM_GIB, mibps=hosts.GP3_FREE_MIBPS, iops=hosts.GP3_FREE_IOPS)
    wanted = math.ceil(weight_bytes / 2**20 / 60)
    mibps = max(hosts.GP3_FREE_MIBPS, min(wanted, _FASTEST_MIBPS, instance.ebs_mibps))
    return Disk(
        size_gib=math.ceil(weight_bytes * 1.1 / 2**30) + _SYSTEM_GIB + _CONTAINER_GIB * containers,
        mibps=mibps,
        iops=max(hosts.GP3_FREE_IOPS, mibps * 4),  # gp3 allows 0.25 MiB/s for each IOPS
    )


def _slow_build_minutes(instance: hosts.InstanceType) -> float:
    return 0 if instance.gpus or instance.vcpus >= 16 else _BUILD_CORE_MINUTES / instance.vcpus


def quickest_boot_seconds(weight_bytes: int, instance: hosts.InstanceType) -> int:
    """Allow five minutes to launch and build, more with few cores, and 200 MB/s for weights."""
    download = weight_bytes / _DOWNLOAD_BYTES_PER_SECOND / 60
    return 60 * math.ceil(5 + max(download, _slow_build_minutes(instance)))


def ready_seconds(
    weight_bytes: int, instance: hosts.InstanceType, engine: Engine, disk: Disk
) -> float:
    """Add up the launch, the longer of the download and the software, and the load."""
    disk_speed = (_FASTEST_MIBPS if instance.gpus else disk.mibps) * 2**20
    download = weight_bytes / min(_DOWNLOAD_BYTES_PER_SECOND, disk_speed)
    software = 120 if engine.image else 60 * (2 + _slow_build_minutes(instance))
    if instance.gpus:
        software = 360
    return 150 + engine.seconds_to_load(download, software) + weight_bytes / disk_speed


def boot_timeout_seconds(weight_bytes: int, instance: hosts.InstanceType, containers: int) -> int:
    """Allow 25 minutes to launch and build, ten for each image, and 30 MB/s for weights."""
    minutes = 25 + 2 * _slow_build_minutes(instance) + 10 * containers + weight_bytes / 30e6 / 60
    return min(60 * math.ceil(minutes), 12 * 3600)


def extras_usd_per_hour(disk: Disk, public: bool, prices: Prices) -> float:
    """Price what a host bills beside its instance."""
    disk_month = (
        disk.size_gib * prices.disk["gib"]
        + (disk.mibps - hosts.GP3_FREE_MIBPS) * prices.disk["mibps"]
        + (disk.iops - hosts.GP3_FREE_IOPS) * prices.disk["iops"]
    )
    return disk_month / HOURS_A_MONTH + (IPV4_USD_PER_HOUR if public else 0)


def balancer_usd_per_hour(options: Options) -> float:
    if options.certificate_arn:
        return BALANCER_USD_PER_HOUR
    return INSIDE_BALANCER_USD_PER_HOUR if options.internal else 0


def paused_usd_per_hour(options: Options) -> float:
    """Price a stopped deployment: its address or load balancer, its secrets and its dashboard."""
    address = 0 if options.private or options.internal or options.is_fleet else IPV4_USD_PER_HOUR
    monthly = SECRET_USD_PER_MONTH * (2 + options.webui)
    monthly += DASHBOARD_USD_PER_MONTH if options.dashboard else 0
    return round(balancer_usd_per_hour(options) + address + monthly / HOURS_A_MONTH, 4)
