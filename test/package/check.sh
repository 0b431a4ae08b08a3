#!/usr/bin/env bash
# Installs the committed HEAD as users do, outside the checkout, and runs the main job from each install.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d "${TMPDIR:-/tmp}/deltafin package.XXXXXX")
trap 'wait; rm -rf "$scratch"' EXIT
# The GPU backends are built and tested from the checkout. Here they would only cost minutes.
export DELTAFIN_BACKENDS=cpu DELTAFIN_HOME="$scratch/home" HF_HOME="$scratch/hf"
export npm_config_audit=false npm_config_fund=false npm_config_prefer_offline=true npm_config_loglevel=error
# Where the compiler is behind ccache, this lets the three installs share their objects.
export CCACHE_BASEDIR="$scratch"
unset DELTAFIN_ROOT

step() { echo "[${SECONDS}s] $*"; }
fail() { echo "$*" >&2 && exit 1; }
answers() { grep Titan <<<"$1" || fail "wrong answer: $1"; }
question='What are the three largest moons of Saturn?'

install_into() {
  mkdir "$scratch/$1" && cd "$scratch/$1"
  echo '{"private": true, "type": "module"}' >package.json
  npm install "${@:2}"
}

# npm keeps only one core busy, so this runs beside the other steps.
install_into cloned "git+file://${checkout// /%20}" &
git_install=$!

step 'npm start in a fresh clone'
git clone --quiet "$checkout" "$scratch/clone" && cd "$scratch/clone"
answers "$(NODE_ENV=production npm start --silent)"

step 'npm pack'
npm pack --silent --pack-destination "$scratch" >/dev/null
tarball=$(echo "$scratch"/deltafin-*.tgz)
! tar tzf "$tarball" | grep -E '(^|/)(test|fixtures|build)/|\.test\.' || fail 'the package holds tests or binaries'

step 'the tarball, without install scripts: the first run builds the addons'
install_into packed --ignore-scripts "$tarball"
[ ! -e node_modules/deltafin/build ] || fail 'something was built without scripts'
answers "$(npx --no deltafin run --chat --prompt "$question")"
npx --no deltafin doctor
npx --no deltafin upgrade | grep 'npm update'

step 'git+file, with install scripts'
wait "$git_install"
cd "$scratch/cloned"
[ -e node_modules/deltafin/build/cpu.node ] || fail 'the install script built no addon'
answers "$(npx --no deltafin run --chat --prompt "$question")"

for project in packed cloned; do
  step "the typed library ($project)"
  cd "$scratch/$project" && cp "$checkout/test/package/consumer.ts" .
  node "$scratch/clone/node_modules/typescript/bin/tsc" --strict --module nodenext --target es2022 --skipDefaultLibCheck consumer.ts
  answers "$(node consumer.js "$question")"
done
step 'passed'
