from docsite.building import build
from docsite.pages import ROOT

site = ROOT / "build" / "site"
build(site)
print(f"Open {site / 'index.html'}")
