"""`safe` must not name who is in a photo, and no policy but `none` may drop its terms of use."""

import html
import io
from xml.etree import ElementTree

import pytest
from PIL import Image, IptcImagePlugin

from dctshield import Settings
from dctshield.photos import read_photo

KIM, XP_KEYWORDS = "Kim Sämple", 0x9C9E
ITEM = '<rdf:Bag><rdf:li rdf:parseType="Resource">{}</rdf:li></rdf:Bag>'
TAGGED = {
    "region": {
        "rs_Regions": f"<rs:RegionList>{ITEM.format(f'<rs:Name>{KIM}</rs:Name>')}</rs:RegionList>"
    },
    "region in attributes": {"rs_Regions": f'<rdf:Description rs:Name="{KIM}" rs:Type="Face"/>'},
    "Windows": {"MP_RegionInfo": f'<rdf:Description MP:PersonDisplayName="{KIM}"/>'},
    "IPTC": {"ext_PersonInImage": [KIM]},
    "IPTC in detail": {
        "ext_PersonInImageWDetails": ITEM.format(f"<ext:PersonName>{KIM}</ext:PersonName>")
    },
    "Lightroom": {"lr_hierarchicalSubject": [f"2 WHO|Club|{KIM}"]},
    "digiKam": {"digiKam_TagsList": [f"Personen/{KIM}"]},
    "ACDSee": {
        "acdsee_categories": html.escape(
            f"<Categories><Category>People<Category>{KIM}</Category></Category></Categories>"
        )
    },
    "nested": {
        "kw_Keywords": ITEM.format(
            "<kw:Keyword>People</kw:Keyword>"
            f'<kw:Children><rdf:Bag><rdf:li kw:Keyword="{KIM}"/></rdf:Bag></kw:Children>'
        )
    },
}


@pytest.fixture(scope="module")
def published(publish):
    def published(data, policy="safe", sidecar=None):
        settings = Settings(metadata=policy)
        return Image.open(io.BytesIO(publish(read_photo(data, settings, None, sidecar), settings)))

    return published


def texts_in(image):
    return set(ElementTree.fromstring(image.info["xmp"]).itertext())


@pytest.mark.parametrize("where", ["file", "sidecar"])
@pytest.mark.parametrize("program", TAGGED)
def test_a_tagged_name_leaves_the_keywords_of_every_block(
    files, picture, published, program, where
):
    keywords = [KIM, "picnic", "SA\u0308MPLE, Kim", "Kim", f"{KIM}'s party", "kimono"]
    tags = TAGGED[program]
    data = files.jpeg(
        picture,
        iptc=[(25, keyword) for keyword in keywords],
        exif={XP_KEYWORDS: (";".join(keywords) + "\0").encode("utf-16-le")},
        xmp=files.xmp(dc_subject=keywords, **tags if where == "file" else {}),
    )
    sidecar = files.xmp(**tags) if where == "sidecar" else None
    image = published(data, sidecar=sidecar)
    assert texts_in(image) == {"picnic", "kimono"}
    assert IptcImagePlugin.getiptcinfo(image)[2, 25] == [b"picnic", b"kimono"]
    assert image.getexif()[XP_KEYWORDS].decode("utf-16-le") == "picnic;kimono\0"
    assert set(keywords) <= texts_in(published(data, "all", sidecar))


def test_only_the_hierarchies_of_people_and_places_go(files, picture, published):
    paths = ["Places|Exampletown|12 Sample Street", f"Club|{KIM}", "Animals|Dog", "People"]
    keywords = ["Exampletown", "12 Sample Street", "street", "Dog", "AC/DC", "Lieux/Paris"]
    xmp = files.xmp(lr_hierarchicalSubject=paths, dc_subject=keywords, ext_PersonInImage=[KIM])
    kept = {"Animals|Dog", "People", "street", "Dog", "AC/DC"}
    assert texts_in(published(files.jpeg(picture, xmp=xmp))) == kept


def test_an_author_who_is_in_the_photo_keeps_the_credit(files, picture, published):
    xmp = files.xmp(dc_creator=[KIM], ext_PersonInImage=[KIM])
    assert texts_in(published(files.jpeg(picture, xmp=xmp))) == {KIM}


@pytest.mark.parametrize("policy", ["credit", "safe"])
def test_terms_and_opt_outs_stay_and_instructions_do_not(files, picture, published, policy):
    terms = {
        "tdm_reservation": "1",
        "tdm_policy": "https://example.org/tdm.json",
        "plus_DataMining": "http://ns.useplus.org/ldf/vocab/DMI-PROHIBITED",
        "plus_TermsAndConditionsURL": "https://example.org/terms",
        "plus_LicenseEndDate": "2030-01-01",
        "plus_MediaConstraints": "Print only",
        "dcterms_license": "CC-BY-4.0",
    }
    artwork = "<ext:AOCopyrightNotice>© Ada</ext:AOCopyrightNotice><ext:AOTitle>Dawn</ext:AOTitle>"
    private = {"photoshop_Instructions": "Embargo", "plus_Licensee": "A customer"}
    xmp = files.xmp(**terms, **private, ext_ArtworkOrObject=ITEM.format(artwork))
    image = published(files.jpeg(picture, iptc=[(40, "Embargo"), (110, "Agency")], xmp=xmp), policy)
    assert texts_in(image) == {*terms.values(), "© Ada", *["Dawn"] * (policy == "safe")}
    assert IptcImagePlugin.getiptcinfo(image) == {(2, 110): b"Agency"}


def test_a_link_to_credentials_goes_even_from_all(files, picture, published):
    xmp = files.xmp(dcterms_provenance="https://example.org/1.c2pa", dc_rights="Ada")
    assert texts_in(published(files.jpeg(picture, xmp=xmp), "all")) == {"Ada"}
