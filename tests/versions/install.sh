#!/usr/bin/env bash
# Installs one build from the manual's table of versions.
#
#   install.sh NAME FOLDER
set -euo pipefail
name=$1 folder=$2
version=${name##*-}

# A folder that exists is taken to be whole.
mkdir "$folder"
trap '[ "${is_whole-}" ] || rm -rf "$folder"' EXIT

from_conda_forge() {
    rmdir "$folder"
    micromamba create -qy -p "$folder" -c conda-forge "$@"
}

# from_debian SUITE PACKAGE... unpacks them, from the mirror that this machine uses.
from_debian() {
    local suite=$1 apt=${folder%/*}/.apt/$1 mirror
    shift
    # shellcheck disable=SC2016 # The variable is apt's.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    local options=(-qq -o "Dir::Etc::SourceList=$apt/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt" -o APT::Sandbox::User="$(id -un)"
        -o Acquire::Languages=none)
    mkdir -p "$apt/lists/partial"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" \
        >"$apt/sources.list"
    apt-get "${options[@]}" update
    (cd "$folder" && apt-get "${options[@]}" download "${@/%//$suite}")
    for package in "$folder"/*.deb; do
        dpkg --extract "$package" "$folder"
        rm "$package"
    done
}

case $name in
jruby-9.4) from_debian trixie jruby ;;
# conda-forge's JDK 11 is built without Shenandoah.
openjdk-11-debian)
    from_debian bullseye openjdk-11-jre-headless
    find "$folder" -lname '/etc/*' | while read -r link; do
        ln -sfn "$folder$(readlink "$link")" "$link"
    done
    ln -s usr/lib/jvm/java-11-openjdk-amd64/bin "$folder/bin"
    ;;
# Debian's Node comes without npm. The table has this one first.
express-*)
    PATH=${folder%/*}/nodejs-24/bin:$PATH npm install --silent --no-audit --prefix "$folder" "express@$version"
    ;;
allocators-bookworm)
    from_debian bookworm libc6 libc6-dbg libstdc++6 libgcc-s1 libjemalloc2 libmimalloc2.0 libtcmalloc-minimal4
    ;;
allocators-*)
    from_debian "$version" libc6 libc6-dbg libstdc++6 libgcc-s1 libjemalloc2 libmimalloc3 libtcmalloc-minimal4t64
    ;;

python-*-servers) from_conda_forge "python=$(cut -d- -f2 <<<"$name")" gunicorn uvicorn ;;
python-*-bookworm | python-*-trixie)
    python=python$(cut -d- -f2 <<<"$name")
    from_debian "$version" "$python-minimal" "lib$python"{,-minimal,-stdlib} libc6 libexpat1 zlib1g
    ;;
python-*[0-9]t) from_conda_forge "python=${version%t}" python-freethreading ;;
go-*-bookworm | go-*-forky)
    go=golang-$(cut -d- -f2 <<<"$name")
    from_debian "$version" "$go-go" "$go-src"
    ln -s "usr/lib/${go/golang/go}/bin" "$folder/bin"
    ;;
go-*) from_conda_forge "go-nocgo=$version" ;;
ruby-*-bookworm | ruby-*-trixie)
    ruby=ruby$(cut -d- -f2 <<<"$name")
    from_debian "$version" "$ruby" "lib$ruby" libc6 libcrypt1 libgmp10 zlib1g
    ;;
puma-*-trixie)
    # Its parser is compiled for each Ruby, so it comes as source.
    from_debian "$version" ruby-nio4r
    apt=${folder%/*}/.apt/$version
    sed 's/^deb /deb-src /' "$apt/sources.list" >"$folder/sources.list"
    options=(-qq -o "Dir::Etc::SourceList=$folder/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder" -o APT::Sandbox::User="$(id -un)")
    mkdir -p "$folder/lists/partial" "$folder/puma"
    apt-get "${options[@]}" update
    (cd "$folder" && apt-get "${options[@]}" source --download-only puma)
    tar -xf "$folder"/puma_*.orig.tar.* -C "$folder/puma" --strip-components=1
    ;;
# Any other build is the conda-forge package of its name.
*) from_conda_forge "${name%-*}=$version" ;;
esac
is_whole=yes
