//! The console's files. It is a client of the HTTP API, written in `web/`.

pub struct File {
    pub media_type: &'static str,
    pub bytes: &'static [u8],
}

pub fn file(name: &str) -> Option<File> {
    const HTML: &str = "text/html; charset=utf-8";
    let (media_type, bytes): (_, &[u8]) = match name {
        #[cfg(not(bundled))]
        "index.html" => (HTML, include_bytes!("../web/unbuilt.html")),
        #[cfg(bundled)]
        "index.html" => (HTML, include_bytes!("../web/index.html")),
        #[cfg(bundled)]
        "app.js" => {
            ("text/javascript", include_bytes!(concat!(env!("OUT_DIR"), "/web/dist/app.js")))
        }
        #[cfg(bundled)]
        "app.css" => ("text/css", include_bytes!(concat!(env!("OUT_DIR"), "/web/dist/app.css"))),
        "icon.svg" => ("image/svg+xml", include_bytes!("../web/icon.svg")),
        _ => return None,
    };
    Some(File { media_type, bytes })
}
