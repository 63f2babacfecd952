//! Programs that links on PATH and in virtual environments lead to.

use crate::{OLD_STARTER, inside, project};

/// A Python of the user's own, as uv or pyenv installs one.
const PYTHON: &str =
    "real=$(readlink -f /usr/bin/python3); own=~/.local/share/uv/python/cpython-3.1.1
    mkdir -p $own/bin $own/lib; cp $real $own/bin; cp -rs /usr/lib/${real##*/} $own/lib
    ln -s cpython-3.1.1 ${own%.1}; python=${own%.1}/bin/${real##*/}";

#[test]
fn a_link_on_path_brings_its_program_and_no_more() {
    let scene = project(OLD_STARTER);
    scene.prepare(&format!(
        r##"{PYTHON}; cd; mkdir -p .local/bin .tool .ssh .bun/node_modules/cli .bun/node_modules/dep
         tool=~/.local/share/pipx/venvs/fmt; $python -m venv --without-pip $tool
         echo 'print("formatted")' > $(echo $tool/lib/*/site-packages)/fmt.py
         printf "#!$tool/bin/python\nimport fmt" > $tool/bin/fmt-all
         printf '#!/bin/sh\necho single' | tee .tool/one > .ssh/denied; echo secret > .tool/login
         printf '#!/bin/sh\ncat ~/.bun/node_modules/dep/text' > .bun/node_modules/cli/cli; echo bundled > .bun/node_modules/dep/text
         for program in $tool/bin/fmt-all ~/.tool/one ~/.bun/node_modules/cli/cli ~/.ssh/denied; do
             chmod +x $program; ln -s $program .local/bin
         done; ln -s ~/.tool/login .local/bin"##
    ));
    let path = format!("{}/.local/bin:/usr/bin:/bin", scene.home().display());
    let script = "fmt-all; one; cli; not denied; not cat ~/.tool/login; not touch ~/.tool/one";
    inside(&scene.env("PATH", path), script).stepped("formatted single bundled");
}

#[test]
fn a_virtual_environment_finds_its_python_and_a_planted_link_finds_nothing() {
    let scene = project(OLD_STARTER);
    scene.prepare(&format!(
        "{PYTHON}; $python -m venv --without-pip .venv
         mkdir -p fake/bin ~/private/bin ~/private/lib; touch fake/pyvenv.cfg; cp /bin/true ~/private/bin/python3
         ln -s ~/private/bin/python3 fake/bin/python; ln -s ~/private/bin/python3 .venv/bin/other"
    ));
    let path = format!("{}:/usr/bin:/bin", scene.path(".venv/bin"));
    let script = "python -c 'import json, sys; print(\"uv\" in sys.base_prefix)'; not ls ~/private/bin/python3";
    inside(&scene.env("PATH", path), script).stepped("True");
}
