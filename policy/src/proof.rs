//! The mutual challenge between an owner and the daemon.
//!
//! The client sends [`HELLO`] with a nonce. The daemon answers with its own nonce and its proof.
//! Only once that checks out does the client send [`PROVE`], with its proof and its environment.

use std::net::SocketAddr;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

pub const HELLO: &str = "_omp-acp/hello";
pub const PROVE: &str = "_omp-acp/prove";
/// From the daemon to the shim: something to hand back in [`PROVE`] after a restart.
pub const SAVE_STATE: &str = "_omp-acp/memo";

pub struct Secret(pub [u8; 32]);

#[derive(Clone, Copy)]
pub enum Side {
    Daemon,
    Client,
}

pub struct Challenge<'a> {
    /// The daemon's address, so that a proof cannot be relayed from another port.
    pub address: SocketAddr,
    pub client_nonce: &'a str,
    pub daemon_nonce: &'a str,
}

impl Challenge<'_> {
    pub fn prove(&self, side: Side, secret: &Secret) -> String {
        hex::encode(self.mac(side, secret).finalize().into_bytes())
    }

    pub fn verify(&self, side: Side, secret: &Secret, proof: &str) -> bool {
        hex::decode(proof).is_ok_and(|proof| self.mac(side, secret).verify_slice(&proof).is_ok())
    }

    fn mac(&self, side: Side, secret: &Secret) -> Hmac<Sha256> {
        let side = match side {
            Side::Daemon => "omp-acp 1 daemon",
            Side::Client => "omp-acp 1 client",
        };
        let mut mac = Hmac::<Sha256>::new_from_slice(&secret.0).expect("HMAC takes a key of any length");
        for part in [side, &self.address.to_string(), self.client_nonce, self.daemon_nonce] {
            mac.update(&(part.len() as u64).to_be_bytes());
            mac.update(part.as_bytes());
        }
        mac
    }
}
