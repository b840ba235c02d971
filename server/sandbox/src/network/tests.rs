//! The proxy, with real sockets and no sandbox.

use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use omp_acp_policy::hosts::Destination;
use omp_acp_policy::refusal::Refusal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};

use super::listener::{OwnListener, accept_all};
use super::{LoopbackHost, Network, User, proxy};

struct AskedQuestion {
    text: String,
    reply: oneshot::Sender<Result<(), Refusal>>,
}

struct Asked(mpsc::UnboundedSender<AskedQuestion>);

#[async_trait]
impl User for Asked {
    async fn may_reach(&self, destination: &Destination) -> Option<Result<(), Refusal>> {
        let (reply, replied) = oneshot::channel();
        let text = destination.to_string();
        self.0.send(AskedQuestion { text, reply }).ok().unwrap();
        replied.await.ok()
    }

    fn tell(&self, _: String) {}
}

fn network(own_port: u16) -> (Arc<Network>, mpsc::UnboundedReceiver<AskedQuestion>) {
    let (asked, questions) = mpsc::unbounded_channel();
    let network = Network::new(Vec::new(), own_port);
    network.serve_user(Arc::new(Asked(asked)));
    (network, questions)
}

/// Answers with the request that it got.
fn echo_server() -> u16 {
    let listener = omp_acp_base::platform::listen(LoopbackHost::V4, 0).unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    let echo = |mut client: TcpStream| async move {
        let mut reply = b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\n\r\n".to_vec();
        client.read_buf(&mut reply).await.unwrap();
        while !reply.ends_with(b"\r\n\r\n") {
            client.read_buf(&mut reply).await.unwrap();
        }
        client.write_all(&reply).await.unwrap();
    };
    tokio::spawn(async move { accept_all(&listener, echo).await });
    port
}

struct Proxy {
    address: SocketAddr,
}

impl Proxy {
    fn of(network: &Arc<Network>) -> Self {
        let listener = OwnListener::open(0).unwrap();
        let address = listener.address;
        let network = network.clone();
        tokio::spawn(listener.serve(move |stream| proxy::serve(network.clone(), stream)));
        Self { address }
    }

    async fn send(&self, line: &str) -> TcpStream {
        let head = format!("{line} HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: Basic YTpi\r\n\r\n");
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(head.as_bytes()).await.unwrap();
        stream
    }
}

async fn response(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

#[tokio::test]
async fn a_question_outlasts_its_client_and_its_answer_holds_for_that_turn_alone() {
    let port = echo_server();
    let (network, mut questions) = network(0);
    let proxy = Proxy::of(&network);
    let request = format!("GET http://localhost:{port}?q");

    let mut impatient = proxy.send(&request).await;
    let question = questions.recv().await.unwrap();
    assert_eq!(question.text, format!("localhost:{port}"));
    impatient.shutdown().await.unwrap();
    assert_eq!(response(impatient).await, "");
    let patient = proxy.send(&request).await;
    question.reply.send(Ok(())).unwrap();
    let expected = format!(
        "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n\
         GET /?q HTTP/1.1\r\nHost: localhost:{port}\r\nConnection: close\r\n\r\n"
    );
    assert_eq!(response(patient).await, expected);

    let mut tunnel = proxy.send(&format!("CONNECT 127.0.0.1:{port}")).await;
    tunnel.write_all(b"early\r\n\r\n").await.unwrap();
    assert!(response(tunnel).await.ends_with("early\r\n\r\n"));

    let (asked, mut questions) = mpsc::unbounded_channel();
    network.serve_user(Arc::new(Asked(asked)));
    let waiting = proxy.send(&request).await;
    questions
        .recv()
        .await
        .unwrap()
        .reply
        .send(Err(Refusal::Rejected))
        .unwrap();
    assert!(response(waiting).await.contains("403 Forbidden"));
}

#[tokio::test]
async fn our_own_ports_and_bad_requests_are_refused_with_no_question() {
    let own_port = echo_server();
    let other_threads = OwnListener::open(0).unwrap();
    let (network, mut questions) = network(own_port);
    let proxy = Proxy::of(&network);
    for (request, expected) in [
        (format!("CONNECT localhost:{own_port}"), "omp-acp's own"),
        (format!("CONNECT [::ffff:127.0.0.1]:{own_port}"), "omp-acp's own"),
        (format!("CONNECT {}", other_threads.address), "omp-acp's own"),
        (format!("CONNECT 0.0.0.0:{own_port}"), "400 Bad"),
        (format!("GET http://a.test@localhost:{own_port}/"), "400 Bad"),
        ("GET /".to_owned(), "400 Bad"),
        (
            format!("GET http://localhost:{own_port}/{}", "a".repeat(100_000)),
            "longer than",
        ),
    ] {
        let response = response(proxy.send(&request).await).await;
        assert!(response.contains(expected), "{request:.80}: {response}");
    }
    assert!(questions.try_recv().is_err());
}
