#!/bin/busybox sh
# The guest's first process. If a step fails, the machine ends.
set -e
/bin/busybox --install -s /bin
export PATH=/bin
mkdir -p /dev /proc /sys /tmp
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
for module in /modules/*; do
    insmod "$module"
done
for number in $(seq 0 $((terminals - 1))); do  # The count is on the kernel's command line.
    echo "hvc$number::once:/bin/serve"
done >/etc/inittab
exec /bin/init
