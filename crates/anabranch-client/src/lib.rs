//! Opens an Anabranch database through its server.
