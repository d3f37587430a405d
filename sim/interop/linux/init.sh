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
    case $module in
    # rxe pauses once 65 of its frames wait to be freed, and on a busy host it may never wake. So none waits.
    *-virtio_net.ko) insmod "$module" napi_tx=0 ;;
    *) insmod "$module" ;;
    esac
done
for number in $(seq 0 $((terminals - 1))); do  # The count is on the kernel's command line.
    echo "hvc$number::once:/bin/serve"
done >/etc/inittab
exec /bin/init
