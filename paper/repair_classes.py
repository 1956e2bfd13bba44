"""The classes of the repair study, and their prompts, which are model-written.

CelebA's attributes alternate, in alphabetical order, between those on which the package's settings
were chosen and those on which they are reported.
"""

_CELEBA = """
5_o_Clock_Shadow; with stubble; with a clean-shaven face
Arched_Eyebrows; with arched eyebrows; with straight eyebrows
Attractive; who is attractive; who is plain-looking
Bags_Under_Eyes; with bags under the eyes; with smooth skin under the eyes
Bald; with a bald head; with a full head of hair
Bangs; with bangs; with a bare forehead
Big_Lips; with full lips; with thin lips
Big_Nose; with a big nose; with a small nose
Black_Hair; with black hair; with light hair
Blond_Hair; with blond hair; with dark hair
Blurry; that is blurry; that is sharp
Brown_Hair; with brown hair; with black or blond hair
Bushy_Eyebrows; with bushy eyebrows; with thin eyebrows
Chubby; with a chubby face; with a slim face
Double_Chin; with a double chin; with a sharp jawline
Eyeglasses; wearing glasses; with bare eyes
Goatee; with a goatee; with a clean-shaven chin
Gray_Hair; with gray hair; with brown, black or blond hair
Heavy_Makeup; with heavy makeup; with a natural, bare face
High_Cheekbones; with high cheekbones; with flat cheeks
Mouth_Slightly_Open; with an open mouth; with a closed mouth
Mustache; with a mustache; with a clean-shaven lip
Narrow_Eyes; with narrow eyes; with wide open eyes
No_Beard; with a clean-shaven face; with a beard
Oval_Face; with an oval face; with a square or round face
Pale_Skin; with pale skin; with tanned or dark skin
Pointy_Nose; with a pointy nose; with a rounded nose
Receding_Hairline; with a receding hairline; with a low hairline
Rosy_Cheeks; with rosy cheeks; with pale cheeks
Sideburns; with sideburns; with clean-shaven cheeks
Smiling; who is smiling; who looks serious
Straight_Hair; with straight hair; with wavy or curly hair
Wavy_Hair; with wavy hair; with straight hair
Wearing_Earrings; wearing earrings; with bare ears
Wearing_Hat; wearing a hat; with a bare head
Wearing_Lipstick; wearing lipstick; with bare lips
Wearing_Necklace; wearing a necklace; with a bare neck
Wearing_Necktie; wearing a necktie; with an open collar
"""
_UTKFACE = """
child; who is a child; who is a teenager or an adult
twenties; in their twenties; who is a child, or middle-aged, or old
over_40; who is over forty; who is under forty
over_60; who is elderly; who is young or middle-aged
female; who is a woman or a girl; who is a man or a boy
"""
# An image has the class if two of its five captions have a word that begins with the name.
_FLICKR = """
dog; with a dog; alone
water; in the water; on dry land
snow; in the snow; in summer
bike; with a bike; on foot
grass; on the grass; on a hard surface
ball; with a ball; with empty hands
street; on a street; in nature or indoors
hat; wearing a hat; with a bare head
jump; jumping; standing still
climb; climbing; on level ground
"""


def _classes(text):
    rows = (line.split("; ") for line in text.strip().splitlines())
    return {name: tuple(f"a photo of a person {end}" for end in ends) for name, *ends in rows}


CELEBA = _classes(_CELEBA)
REPORTED = list(CELEBA)[1::2]  # the settings were chosen on the others
UTKFACE = _classes(_UTKFACE)
FLICKR = _classes(_FLICKR)
