# Fills $TMPDIR/site with one package for each of pip, npm and cargo, and a project that uses all three.
mkdir "$TMPDIR/site"
cd "$TMPDIR/site"

mkdir -p simple/greet greet-1.dist-info
echo 'WORD = "welcome"' > greet.py
printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1\n' > greet-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > greet-1.dist-info/WHEEL
touch greet-1.dist-info/RECORD
wheel=greet-1-py3-none-any.whl
python3 -m zipfile -c $wheel greet.py greet-1.dist-info
echo "<!DOCTYPE html><a href='/$wheel'>$wheel</a>" > simple/greet/index.html

mkdir package
echo 'exports.word = "welcome"' > package/index.js
echo '{"name":"greet","version":"1.0.0"}' > package/package.json
tar czf greet.tgz package
sum=$(openssl dgst -sha512 -binary greet.tgz | base64 -w0)
cat > greet <<END
{"name":"greet","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"greet","version":"1.0.0",
 "dist":{"tarball":"http://packages.example.com/greet.tgz","integrity":"sha512-$sum"}}}}
END

mkdir -p greet-1.0.0/src index/gr/ee
printf '[package]\nname = "greet"\nversion = "1.0.0"\nedition = "2021"\n' > greet-1.0.0/Cargo.toml
echo 'pub const WORD: &str = "welcome";' > greet-1.0.0/src/lib.rs
tar czf greet.crate greet-1.0.0
sum=$(sha256sum greet.crate | cut -c1-64)
echo '{"dl":"http://packages.example.com/{crate}.crate","auth-required":true}' > index/config.json
echo '{"name":"greet","vers":"1.0.0","deps":[],"features":{},"cksum":"'"$sum"'"}' > index/gr/ee/greet

git init -q -b main app
cd app
mkdir src
printf 'target\nnode_modules\nlibs\n__pycache__\n' > .gitignore
echo '{"name":"app","scripts":{"test":"node -p \"require(process.argv[1]).word\" greet"}}' > package.json
cat > Cargo.toml <<END
[package]
name = "app"
version = "1.0.0"
edition = "2021"

[dependencies]
greet = { version = "1", registry = "ours" }
END
echo 'fn main() { println!("{}", greet::WORD); }' > src/main.rs
cat > test_app.py <<END
import pathlib, tempfile, unittest
import greet

class App(unittest.TestCase):
    def test_settings(self):
        settings = dict(line.split("=", 1) for line in pathlib.Path("../.env").read_text().split())
        password = settings["DB_PASSWORD"]
        self.assertEqual(len(password), 40)

    def test_files(self):
        with tempfile.TemporaryDirectory() as folder:
            for number in range(100):
                pathlib.Path(folder, str(number)).write_text(greet.WORD)
END
git add .
git commit -qm 'Start'
git clone -q --bare . ../app.git
