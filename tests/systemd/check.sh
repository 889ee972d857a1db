#!/bin/bash
# Runs as root on a Debian that has just booted, beside the package and a service that thrashes.
set -eux -o pipefail
trap 'journalctl --no-pager -n 40 -u gcprobe -u service -u box' EXIT
cd /check

eventually() {
    for _ in {1..120}; do
        "$@" && return
        sleep 1
    done 2>/dev/null
    false
}

is_blamed() {
    busybox wget -qO- http://127.0.0.1:9743/metrics | grep '^gcprobe_finding_active.*new_buffer'
}

is_logged() {
    journalctl -u gcprobe | grep "$1"
}

watch() {
    echo "GCPROBE_TARGET=\"$1\"" >/etc/default/gcprobe
    systemctl restart gcprobe
    eventually is_blamed
}

dpkg --install gcprobe.deb
[ "$(systemctl is-enabled gcprobe)" = disabled ]
systemctl start gcprobe
[ "$(systemctl is-active gcprobe)" = inactive ]

useradd --create-home --groups sudo app
chmod 700 /home/app
install -o app service /home/app/service
systemd-run --unit=service --uid=app /home/app/service 3000
watch /home/app/service
[ "$(stat -c %a /var/lib/gcprobe/incident-*)" = 600 ]
systemctl stop gcprobe

# What the README has a user type.
echo 'app ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/app
runuser -l app -c 'sudo gcprobe record /home/app/service -d 6s -o sick.gcprobe &&
    test -O sick.gcprobe && gcprobe report sick.gcprobe' | grep new_buffer

watch /home/app/service
systemctl kill --signal=KILL service
eventually is_logged '(service) has ended'

# A container: its own root, processes, network and users.
install -D service /srv/box/service
ldd service | grep -o '/[^ ]*' | xargs cp --parents -t /srv/box
systemd-run --unit=box unshare --map-root-user --pid --fork --net --mount --root=/srv/box /service 3000
watch '--unit box'

dpkg --install gcprobe.deb
eventually is_blamed
systemctl enable gcprobe
dpkg --purge gcprobe
[ "$(systemctl is-active gcprobe)" = inactive ]
[ ! -L /etc/systemd/system/multi-user.target.wants/gcprobe.service ]
set +x
trap - EXIT
echo 'the unit works'
