"""Write a key and its self-signed certificate, for every member of one Dask cluster, to a file."""

import sys
import tempfile
from pathlib import Path

path = Path(sys.argv[1])

# Compose runs this again before each client, while the cluster still uses the first key.
if not path.exists():
    from distributed import Security

    security = Security.temporary()
    # A temporary file is readable by its owner alone, and renaming it leaves no half-written key.
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        file.write(security.tls_client_key + security.tls_client_cert)
    Path(file.name).replace(path)
