"""The file suffixes that mark a photo."""

_SUFFIXES = (
    ".jpg .jpeg .png .jpe .jfif .mpo .tif .tiff .webp .avif .gif .bmp .heic .heif .hif "
    ".dng .cr2 .cr3 .crw .nef .nrw .arw .sr2 .srf .raf .orf .rw2 .pef .srw .rwl .3fr .iiq .x3f "
    ".erf .kdc .mrw"
)
#: Frozen, since a suffix added here would rename outputs. Other suffixes work too, with a tag.
PHOTO_SUFFIXES = tuple(_SUFFIXES.split())
