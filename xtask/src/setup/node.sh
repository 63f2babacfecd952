# Makes the kernel and the disk of the cluster tests' guest. node.rs runs it.
trap 'rm -rf --one-file-system root' EXIT
rm -rf --one-file-system root disk
packages=busybox-static,containerd,containernetworking-plugins,dbus,docker-cli,docker.io,iproute2,iptables,kmod
packages=$packages,linux-image-cloud-amd64,systemd,systemd-sysv,udev
debootstrap --variant=minbase --include="$packages" trixie root > debootstrap.log
cp root/boot/vmlinuz-* vmlinuz

# Each line from the host is a script in base64. Each answer is a line with its exit status and its output.
cat > root/usr/local/bin/serve-host <<'END'
#!/bin/sh
exec 3<> /dev/virtio-ports/host
echo ready >&3
while read -r script <&3; do
    echo "$script" | base64 -d > /run/script
    sh -e /run/script > /run/output 2>&1 < /dev/null 3>&-
    echo "$? $(base64 -w 0 /run/output)" >&3
done
END
chmod +x root/usr/local/bin/serve-host
cat > root/etc/systemd/system/serve-host.service <<'END'
[Service]
ExecStart=/usr/local/bin/serve-host
Restart=on-failure
RestartSec=1
[Unit]
StartLimitIntervalSec=0
[Install]
WantedBy=multi-user.target
END
echo node-1 > root/etc/hostname
chroot root systemctl --quiet enable serve-host
# An emulated CPU is slow, so each test starts only what it needs.
chroot root systemctl --quiet disable docker docker.socket containerd
chroot root systemctl --quiet mask getty.target apt-daily.timer apt-daily-upgrade.timer ldconfig.service
rm -rf root/var/cache/apt/archives
mke2fs -q -t ext4 -d root disk 4G
