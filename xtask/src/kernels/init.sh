#!/bin/busybox sh
# The guest's first process: runs the test binaries that TESTS names, or the benchmark BENCH, then powers off.

# Nothing can pivot_root away from the initial file system, so move to a tmpfs first.
if [ "$1" != moved ]; then
    /bin/busybox mkdir /new
    /bin/busybox mount -t tmpfs -o mode=755 root /new
    for entry in /*; do
        [ "$entry" = /new ] || /bin/busybox cp -a "$entry" /new
    done
    exec /bin/busybox switch_root /new /init moved
fi

/bin/busybox mkdir -p /dev /proc /root /run /sbin /sys /tmp /usr/bin /usr/sbin /var/tmp
/bin/busybox --install -s
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root SANDWATCH_TEST_BIN=/programs SANDWATCH_TEST_EMULATED=1

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
for folder in /dev/shm /tmp /var/tmp; do
    mount -t tmpfs tmpfs $folder
done
ln -s /proc/self/fd /dev/fd
ln -s /run /var/run
ip link set lo up

echo 'root:x:0:0::/root:/bin/sh
nobody:x:65534:65534::/nonexistent:/bin/sh' >/etc/passwd
echo 'root:x:0:
nogroup:x:65534:' >/etc/group
echo '127.0.0.1 localhost' >/etc/hosts
touch /etc/resolv.conf /etc/nsswitch.conf

echo "Linux $(uname -rm)"
verdict=passed
for module in "/modules/$(uname -r | cut -d. -f1,2)"/*; do
    insmod "$module" || verdict=failed
done
set -f
for test in ${TESTS//,/ }; do
    echo "testing $test"
    # The variable lets a stable build print each test's time.
    RUSTC_BOOTSTRAP=1 "/tests/$test" -Zunstable-options --report-time --color never --nocapture \
        --skip _on_the_host $(cat "/etc/test-filters/$GUEST") </dev/null || verdict=failed
done
if [ -n "$BENCH" ]; then
    ln -s /programs/git /usr/bin/git
    /programs/bench "$BENCH" || verdict=failed
fi
echo "guest $verdict"
poweroff -f
