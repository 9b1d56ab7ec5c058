package h2

// These settings exist only on a link. They are from the range for experiments (RFC 7540 §11.3), and a
// sidecar that does not know them ignores them.
const (
	settingInstance uint16 = 0xf0f0
	settingRoom     uint16 = 0xf0f1
)

// Offer is what the receiver of a link says about itself, in its first SETTINGS. The zero value says nothing.
type Offer struct {
	// Instance is chosen at random when the sidecar starts.
	Instance uint32
	Room     Room
}

// Room says whether a receiver takes more links than a caller strictly needs. The values travel on the link.
type Room uint32

// The answers.
const (
	RoomUnknown Room = iota
	NoRoom
	HasRoom
)

// PeerOffer returns what the receiver has said, once the connection is ready.
func (c *Conn) PeerOffer() Offer { return c.peerOffer }

func (o Offer) appendTo(settings []byte) []byte {
	if o == (Offer{}) {
		return settings
	}
	return appendSetting(appendSetting(settings, settingInstance, o.Instance), settingRoom, uint32(o.Room))
}
