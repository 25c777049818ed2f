"""The metadata policy for XMP. The packet is rebuilt from the properties that are kept."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from xml.etree.ElementTree import Element

from dctshield.photos.metadata import panorama
from dctshield.photos.metadata.exif import CAMERA_FIELDS
from dctshield.photos.metadata.leaks import leaks
from dctshield.photos.metadata.packets import Properties, qualified


def _names(**fields: str) -> set[str]:
    return {qualified(f"{prefix}:{name}") for prefix in fields for name in fields[prefix].split()}


#: Author, copyright, licence terms and opt-outs. A licence's customer and orders are not listed.
_CREDIT = _names(
    dc="creator contributor publisher rights",
    dcterms="creator rights rightsHolder license accessRights dateCopyrighted",
    cc="license attributionName attributionURL morePermissions useGuidelines legalcode "
    "jurisdiction permits prohibits requires",
    plus="Version CopyrightOwner CopyrightOwnerImageID CopyrightStatus CopyrightRegistrationNumber "
    "FirstPublicationDate ImageCreator ImageCreatorImageID ImageSupplier ImageSupplierImageID "
    "Licensor LicensorImageID LicenseStartDate LicenseEndDate CreditLineRequired Reuse DataMining "
    "TermsAndConditionsText TermsAndConditionsURL MediaSummaryCode MediaConstraints "
    "RegionConstraints ProductOrServiceConstraints ImageFileConstraints ImageAlterationConstraints "
    "ImageDuplicationConstraints OtherConstraints OtherConditions OtherLicenseRequirements "
    "AdultContentWarning ModelReleaseStatus PropertyReleaseStatus",
    pur="copyright creditLine rightsOwner rightsAgent permissions restrictions reuseProhibited "
    "imageSizeRestriction expirationDate",
    tdm="reservation policy",
    Iptc4xmpCore="CreatorContactInfo",
    Iptc4xmpExt="ArtworkOrObject Creator Contributor CopyrightYear RegistryId EmbdEncRightsExpr "
    "LinkedEncRightsExpr",
    xmpRights="Marked Owner UsageTerms WebStatement Certificate",
    photoshop="AuthorsPosition Credit Source",
    tiff="Artist Copyright",
)
_SAFE = _CREDIT | _names(
    dc="title description subject date",
    Iptc4xmpCore="AltTextAccessibility ExtDescrAccessibility",
    Iptc4xmpExt="DigitalSourceType",
    xmp="CreateDate ModifyDate Rating",
    photoshop="CaptionWriter DateCreated Headline",
    lr="hierarchicalSubject",
    tiff="ImageDescription Make Model DateTime",
    exif=CAMERA_FIELDS,
    exifEX="LensMake LensModel LensSpecification PhotographicSensitivity",
    aux="Lens LensInfo",
    GPano="ProjectionType UsePanoramaViewer PoseHeadingDegrees PosePitchDegrees PoseRollDegrees "
    "InitialViewHeadingDegrees InitialViewPitchDegrees InitialViewRollDegrees InitialCameraDolly "
    "InitialHorizontalFOVDegrees InitialVerticalFOVDegrees " + " ".join(panorama.SIZE_FIELDS),
)
_KEPT = {"credit": _CREDIT, "safe": _SAFE}
_KEYWORDS = _names(dc="subject", lr="hierarchicalSubject")

_PRIVATE = r"\}.*(GPS|Latitude|Longitude|Altitude|Serial)"
_ARTWORK_DESCRIPTION = r"\}AO(Title|StylePeriod|\w*Description|\w*DateCreated)"
#: Names that a policy drops even from inside a property that it keeps.
_DROPPED_INSIDE = {
    "safe": re.compile(_PRIVATE, re.I),
    "credit": re.compile(f"{_PRIVATE}|{_ARTWORK_DESCRIPTION}", re.I),
}
#: Names that every policy drops.
_NEVER = re.compile(
    # Pictures and videos, and directions to them.
    r"\}.*(Thumbnail|Preview)|/g/img/|gain-?map|/pixeldatainfo/|/depthData/|/hdr-metadata/"
    r"|google\.com/photos/(dd/|1\.0/(?!panorama))"
    # Files' names and paths.
    r"|\}.*(FileName|FilePath|Folder|Directory)|\}(lastURL|Manifest|Ingredients|Pantry)$"
    r"|\}(DerivedFrom|SidecarForExtension|EmbeddedXMPDigest)$"
    r"|/photoshop/1\.0/\}(History|DocumentAncestors)|darktable"
    # What was true only of the source, or would be applied to the output a second time.
    r"|/camera-raw-|/xmp/note/|/dc/elements/1\.1/\}format$|\}(Orientation|Image(Width|Length)"
    r"|Pixel[XY]Dimension|ColorSpace|ColorMode|ICCProfile|BitsPerSample|Compression"
    r"|PhotometricInterpretation|SamplesPerPixel|NativeDigest|[XY]Resolution|ResolutionUnit)$"
    # A link to C2PA credentials, which vouch for the source's pixels.
    r"|/dc/terms/\}provenance$",
    re.I,
)
_DEEPEST = 32


def orientation_of(packets: Iterable[bytes]) -> int | None:
    found = re.search(rb"""tiff:Orientation(?:=["']|>)([1-8])""", b"".join(packets))
    return int(found[1]) if found else None


def filtered(properties: Properties, policy: str, private: Container[str]) -> Properties:
    """The properties that `policy` publishes, without the `private` keywords."""
    return {
        name: element
        for name, element in properties.items()
        if (policy == "all" or name in _KEPT[policy])
        and _prune(element, policy, private if name in _KEYWORDS else ())
    }


def _prune(element: Element, policy: str, private: Container[str], depth: int = 0) -> bool:
    """Removes what may not be published from inside `element`; says whether it may itself stay."""

    def allowed(name: str, value: str) -> bool:
        dropped = policy in _DROPPED_INSIDE and _DROPPED_INSIDE[policy].search(name)
        return not (dropped or _NEVER.search(name) or leaks(value.encode()))

    text = (element.text or "").strip()
    if depth > _DEEPEST or not allowed(element.tag, text) or (text and text in private):
        return False
    had_children = len(element) > 0
    element.attrib = {name: value for name, value in element.items() if allowed(name, value)}
    element[:] = [child for child in element if _prune(child, policy, private, depth + 1)]
    return len(element) > 0 or not had_children
