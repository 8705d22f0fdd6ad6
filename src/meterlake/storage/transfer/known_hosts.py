"""Decides whether an SSH server's key is trusted, by the rules of OpenSSH's known_hosts file (sshd(8))."""

import base64
import hmac
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

SSH_PORT = 22
AUTHORITY = "@cert-authority"
REVOKED = "@revoked"
CERTIFICATE_SUFFIX = "-cert-v01@openssh.com"


class UntrustedHostError(Exception):
    pass


class _Line(NamedTuple):
    marker: str
    hosts: str
    key_type: str
    key: bytes


def _lines(file: Path) -> list[_Line]:
    """Parse the known_hosts `file`. As in OpenSSH, a line that cannot be parsed is skipped."""
    found = []
    for line in file.read_text("utf-8-sig", "replace").splitlines() if file.is_file() else ():
        fields = line.split()
        if fields and not fields[0].startswith("#"):
            marker = fields.pop(0) if fields[0].startswith("@") else ""
            with suppress(ValueError, IndexError):
                found.append(_Line(marker, fields[0], fields[1], base64.b64decode(fields[2])))
    return found


def matches(hosts: str, name: str) -> bool:
    """Whether the host `name` matches `hosts`, the patterns or the hashed name on a known_hosts line.

    >>> [matches("*.example.org,!old.*", name) for name in ("a.example.org", "old.example.org", "example.org")]
    [True, False, False]
    """
    if hosts.startswith("|"):
        with suppress(ValueError):
            salt, digest = map(base64.b64decode, hosts.removeprefix("|1|").split("|"))
            return hmac.compare_digest(hmac.digest(salt, name.encode(), "sha1"), digest)
        return False
    fitting = [
        pattern
        for pattern in hosts.lower().split(",")
        if re.fullmatch(re.escape(pattern.removeprefix("!")).replace(r"\*", ".*").replace(r"\?", "."), name)
    ]
    return bool(fitting) and not any(pattern.startswith("!") for pattern in fitting)


def _signer(certificate: serialization.SSHCertificate) -> bytes:
    line = certificate.signature_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return base64.b64decode(line.split()[1])


def _is_signed_with_sha1(certificate: serialization.SSHCertificate, blob: bytes) -> bool:
    """Whether `certificate`, whose bytes are `blob`, has an RSA signature that uses SHA-1.

    The bytes end with the name of the signature's algorithm, four bytes of length, and the signature.
    """
    signer = certificate.signature_key()
    return isinstance(signer, RSAPublicKey) and not re.search(
        rb"rsa-sha2-(256|512)\Z", blob[: -4 - (signer.key_size + 7) // 8]
    )


class KnownHost:
    """What a known_hosts file says of one server."""

    def __init__(self, file: Path, host: str, port: int) -> None:
        self.host = host.lower()
        self.name = self.host if port == SSH_PORT else f"[{self.host}]:{port}"
        lines = _lines(file)
        with_port = [line for line in lines if matches(line.hosts, self.name)]
        without_port = [line for line in lines if matches(line.hosts, self.host)]
        self.revoked = {line.key for line in with_port + without_port if line.marker == REVOKED}
        # Lines without a port count only if none has this port, and none rules it out.
        trusting = [line for line in with_port if line.marker != REVOKED] or [
            line for line in without_port if matches(f"*,{line.hosts}", self.name)
        ]
        self.keys = {line.key: line.key_type for line in trusting if not line.marker}
        self.authorities = {line.key for line in trusting if line.marker == AUTHORITY}

    def preference(self, algorithm: str) -> int:
        """Return a sort key for the host key `algorithm`, lowest for the one to ask for first.

        A server has keys of several types, and must be asked for one that known_hosts can verify.
        """
        if algorithm.endswith(CERTIFICATE_SUFFIX):
            is_known = self.preference(algorithm.removesuffix(CERTIFICATE_SUFFIX)) == 2
            return (0 if is_known else 1) if self.authorities else 4
        key_type = "ssh-rsa" if algorithm.startswith("rsa-") else algorithm
        return 2 if key_type in self.keys.values() else 3

    def _certificate_fault(self, blob: bytes) -> str | None:
        key_type = blob[4 : 4 + int.from_bytes(blob[:4])]
        try:
            certificate = serialization.load_ssh_public_identity(key_type + b" " + base64.b64encode(blob))
            if not isinstance(certificate, serialization.SSHCertificate):
                return "is not a certificate"
            certificate.verify_cert_signature()
        except (ValueError, InvalidSignature, UnsupportedAlgorithm):
            return "has no valid signature"
        if self.revoked & {blob, _signer(certificate)}:
            raise UntrustedHostError(f"The certificate of {self.name}, or its authority, is revoked in known_hosts")
        faults = {
            "is not from an authority in known_hosts": _signer(certificate) not in self.authorities,
            "is not a host's": certificate.type != serialization.SSHCertificateType.HOST,
            f"does not name {self.host}": self.host.encode() not in certificate.valid_principals,
            "has expired, or is not valid yet": not certificate.valid_after <= time.time() < certificate.valid_before,
            "has critical options": bool(certificate.critical_options),
            "is signed with SHA-1": _is_signed_with_sha1(certificate, blob),
        }
        return next((fault for fault, is_so in faults.items() if is_so), None)

    def verify(self, key: bytes, certificate: bytes | None) -> None:
        """Raise UntrustedHostError unless known_hosts trusts the server.

        `key` is the key that the server has proved to hold, and `certificate` is the one that the key came in, if any.
        """
        if key in self.revoked:
            raise UntrustedHostError(f"The host key of {self.name} is revoked in known_hosts")
        fault = self._certificate_fault(certificate) if certificate else None
        if key in self.keys or (certificate and not fault):
            return
        if fault:
            raise UntrustedHostError(f"The host certificate of {self.name} {fault}")
        if self.keys:
            raise UntrustedHostError(f"The host key of {self.name} does not match the one in known_hosts")
        raise UntrustedHostError(f"The host key of {self.name} is not in known_hosts")
