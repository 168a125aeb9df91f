#!/busybox sh
# The first program of the lab's outer machine. It makes the host's files its root, with every write kept in
# memory, and runs /job there.
set -e
/busybox mkdir -p /bin /dev /host /memory /merged
/busybox --install -s /bin
mount -t devtmpfs devtmpfs /dev
exec </dev/console >/dev/console 2>&1
# Which needs which differs between kernels, so those that fail get a second try.
for module in /modules/*; do insmod "$module" 2>/dev/null && rm "$module"; done
for module in /modules/*; do [ ! -e "$module" ] || insmod "$module"; done
ip link set lo up

mount -t virtiofs -o ro host /host
mount -t tmpfs -o size=90% tmpfs /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/host,upperdir=/memory/upper,workdir=/memory/work overlay /merged

mount -t proc proc /merged/proc
mount -t sysfs sysfs /merged/sys
mount -t debugfs debugfs /merged/sys/kernel/debug
mount -t tmpfs -o size=100% tmpfs /merged/run
mount --move /dev /merged/dev
ln -s /proc/self/fd /merged/dev/fd
mkdir /merged/run/tmp
if [ -e /merged/dev/vda ]; then
    mount -t cgroup2 -o nosuid,nodev,noexec,nsdelegate,memory_recursiveprot cgroup2 /merged/sys/fs/cgroup
    mount -t ext4 -o noinit_itable /merged/dev/vda /merged/run/tmp
else
    mount -t cgroup2 -o favordynmods cgroup2 /merged/sys/fs/cgroup
fi
chmod 1777 /merged/run/tmp
cp /busybox /job /merged/run/

# The jailer's pivot_root does not work on the initial root.
exec switch_root /merged /run/busybox sh /run/job
